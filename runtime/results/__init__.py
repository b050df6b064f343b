"""What a fit reaches: estimates, predictions, draws and the saved format."""
