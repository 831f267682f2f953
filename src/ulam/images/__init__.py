"""Denoising: images of a few labels by Gibbs sampling, and photographs by a mixture of Gaussians over patches."""
