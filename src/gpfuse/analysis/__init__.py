"""What a fitted model says once some of its inputs are uncertain: expectations and sensitivities."""
