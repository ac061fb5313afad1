"""Fitting the models of `asrep.models`. Loading and answering never import this. Internal."""
