"""What convolution and pooling share: the geometry of a moving window, and the copy of its inputs."""
