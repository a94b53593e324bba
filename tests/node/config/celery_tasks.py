"""A Celery application with the Airflow recipe loaded, and a folder for a broker."""

import pathlib
import time

import airflow_local_settings  # noqa: F401
from celery import Celery

app = Celery(broker="filesystem://")
app.conf.broker_transport_options = {
    "data_folder_in": "queue",
    "data_folder_out": "queue",
}


@app.task(name="wait_for")
def wait_for(file: str) -> None:
    while not pathlib.Path(file).exists():
        time.sleep(0.1)
