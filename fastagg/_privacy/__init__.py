"""Label differential privacy: the guarantee, its calibration and its exact noise."""
