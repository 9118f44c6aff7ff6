"""What the ranks of a group have between them: links, shared signals and a mailbox each."""
