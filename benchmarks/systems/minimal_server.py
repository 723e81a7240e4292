"""The least that serves a CTranslate2 export: `python -m benchmarks.systems.minimal_server EXPORT PORT`.

It tokenises, searches with a beam of 4 and detokenises, with a worker for each core and none of our text handling.
"""

import os
import sys

import ctranslate2
import sentencepiece
import uvicorn
from fastapi import FastAPI


def main() -> None:
    export, port = sys.argv[1:]
    model = ctranslate2.Translator(export, inter_threads=os.cpu_count(), intra_threads=1)
    source, target = (sentencepiece.SentencePieceProcessor(f"{export}/{side}.spm") for side in ("source", "target"))
    app = FastAPI()

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/translate")
    def translate(body: dict[str, str]) -> dict[str, str]:
        (result,) = model.translate_batch([[*source.encode(body["q"], out_type=str), "</s>"]], beam_size=4)
        return {"translatedText": target.decode(result.hypotheses[0])}

    uvicorn.run(app, port=int(port), log_level="error")


if __name__ == "__main__":
    main()
