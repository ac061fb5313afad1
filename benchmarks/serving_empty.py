"""The yardstick of serving.py: a FastAPI route that reads nothing and returns nothing."""

from fastapi import FastAPI

app = FastAPI()


@app.post("/v1/recommend")
async def nothing() -> None:
    return None
