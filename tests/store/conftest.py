import pytest

from store.database import Database
from store.schema import migrate
from store.settings import Settings


@pytest.fixture
def database(tmp_path):
    database = Database(Settings(data_dir=tmp_path, database_url=None))
    migrate(database)
    yield database
    database.close()
