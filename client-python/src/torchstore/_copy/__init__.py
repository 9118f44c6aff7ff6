"""Strided copies, and the engines that run them on the host and on a GPU."""
