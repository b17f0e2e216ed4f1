"""The settings that nvidia-smi makes, a module for each."""
