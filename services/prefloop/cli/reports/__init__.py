"""What the commands print of a dataset, an estimate, an audit and the like."""
