"""The experiments of the ASReP paper, without the leak. Internal."""
