"""What a trained policy is, and how it acts and is stored. Needs only NumPy and safetensors."""
