"""Pictures that go with another picture: masks, depth maps, and the same scene again."""
