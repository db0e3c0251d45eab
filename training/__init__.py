"""From runs with outcomes to a bundle: splits, fitting, calibration and metrics."""
