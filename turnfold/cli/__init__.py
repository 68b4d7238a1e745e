"""The turnfold command."""
