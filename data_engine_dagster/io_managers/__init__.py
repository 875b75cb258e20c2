"""The IO managers, and the resource keys under which flows find them."""

MIRROR_KEY = "data_engine_mirror"
DATABASE_KEY = "data_engine_database"
