"""Recovery of images from data, for any linear ODL operator."""
