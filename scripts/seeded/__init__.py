"""The parts of scripts/make_model.py."""
