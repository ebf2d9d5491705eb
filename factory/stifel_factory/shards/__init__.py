"""A dataset on the disk: shard files, digests, the manifest and the build journal."""
