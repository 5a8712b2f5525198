"""What all parts share: arrays, checks, transforms, patches, threads and tuned numbers."""
