"""HDIM-JER: joint extraction with second-order dependency interactions."""
