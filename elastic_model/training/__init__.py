"""Training: adapting a pretrained ViT, the regime of Beyond Grids, and linear heads."""
