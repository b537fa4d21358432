"""Answering queries from one commit."""
