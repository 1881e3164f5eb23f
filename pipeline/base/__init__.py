"""What every layer shares: errors, data types, expressions and targets."""
