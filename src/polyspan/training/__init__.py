"""Training. Read it from the top: train.py → trainer.py → loop.py → iteration.py."""
