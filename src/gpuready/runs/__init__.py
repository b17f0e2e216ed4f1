"""What a run did on a host: its events, its outcome and the host's history."""
