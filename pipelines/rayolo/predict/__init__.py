"""Running a model over files, folders, videos and buckets."""
