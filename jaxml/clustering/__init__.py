"""k-means: `kmeans` reads as the outline, and each other file is one of its parts."""
