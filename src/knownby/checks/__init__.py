"""Checks of tables and model inputs. Each returns a list of findings."""
