"""Gets, prepared subscribers, streams and views."""
