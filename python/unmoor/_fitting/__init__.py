"""What remote and federated training share."""
