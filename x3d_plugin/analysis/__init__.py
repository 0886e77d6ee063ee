"""Measuring, training and drawing models without the toolbox."""
