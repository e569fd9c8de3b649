"""What `weighbridge pull` does: list an audit's files, download them aside, and put them in place."""
