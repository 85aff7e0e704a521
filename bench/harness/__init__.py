"""Times Penstock beside its peers, and checks that their rows agree."""
