"""What the formats with embedded images share: Parquet, TFRecords, users' own rows."""
