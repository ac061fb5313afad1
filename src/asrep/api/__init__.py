"""The functions and classes that `asrep` exports. Import them from there."""
