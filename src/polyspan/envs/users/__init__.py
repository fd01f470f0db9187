"""Users' own environments: Gymnasium's in every form, as vector envs, and their own equations."""
