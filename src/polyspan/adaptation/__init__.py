"""Finding the member that works on a changed system, and scoring a policy."""
