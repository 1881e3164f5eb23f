"""The tuning loop, which spends a budget on measurements and chooses the winner."""
