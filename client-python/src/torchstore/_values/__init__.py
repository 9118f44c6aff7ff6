"""What users put and get, reduced to names, boxes and addresses."""
