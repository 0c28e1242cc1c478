"""Groups, estimates, compares and judges stored results. It draws nothing."""
