"""The default model, and the parts that only it uses. Internal."""
