"""A fake of Cloud Storage's JSON API on loopback. It stores whole objects: there is no append, copy or rename."""

import base64
import email
import http.server
import itertools
import json
import threading
import urllib.parse

import google_crc32c

NAME = "bucket"


class Bucket(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects, self.generations, self.uploads, self.refused = {}, {}, {}, []
        self.numbers, self.lock = itertools.count(1), threading.Lock()
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Clients are killed in mid-request."""

    def environment(self):
        """Points gcsfs, TensorStore and Google's own client here, and keeps them from looking for an account."""
        return {
            "STORAGE_EMULATOR_HOST": f"http://{self.address}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{self.address}",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": "/nonexistent",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], self.address),
        }

    def metadata(self, name):
        content, time = self.objects[name], "2020-01-01T00:00:00.000Z"
        return {
            "kind": "storage#object",
            "bucket": NAME,
            "name": name,
            "size": str(len(content)),
            "generation": str(self.generations[name]),
            "metageneration": "1",
            "crc32c": base64.b64encode(google_crc32c.value(content).to_bytes(4)).decode(),
            "timeCreated": time,
            "updated": time,
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self):
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        length = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(length)
        if len(self.body) < length:
            return
        with self.server.lock:
            status, content, headers = (*self.route(url.path), {})[:3]
        if status >= 400:
            content = {"error": {"code": status, "message": content}}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def route(self, path):
        _, is_our_bucket, rest = path.partition(f"/storage/v1/b/{NAME}")
        name = urllib.parse.unquote(rest.removeprefix("/o/"))
        if not is_our_bucket:
            return 404, "No such bucket"
        if path.startswith("/upload/"):
            return self.upload()
        if self.command == "GET" and rest in ("", "/", "/o", "/o/"):
            return 200, self.listing() if "o" in rest else {"kind": "storage#bucket", "name": NAME}
        if self.command not in ("GET", "DELETE"):
            self.server.refused.append(f"{self.command} {path}")
            return 400, "This bucket only stores whole objects"
        if name not in self.server.objects:
            return 404, "No such object"
        return self.failed_precondition(name) or (self.read(name) if self.command == "GET" else self.delete(name))

    def failed_precondition(self, name):
        generation = str(self.server.generations.get(name, 0))
        if self.query.get("ifGenerationMatch", generation) != generation:
            return 412, "Another generation"
        return (304, b"") if self.query.get("ifGenerationNotMatch") == generation else None

    def listing(self):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        for name in sorted(self.server.objects):
            if name.startswith(prefix) and self.query.get("startOffset", "") <= name < self.query.get("endOffset", "~"):
                folder, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and self.query.get("delimiter"):
                    folders.add(f"{prefix}{folder}/")
                else:
                    items.append(self.server.metadata(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def read(self, name):
        if self.query.get("alt") != "media":
            return 200, self.server.metadata(name)
        content, headers = self.server.objects[name], {"x-goog-generation": self.server.generations[name]}
        if "Range" not in self.headers:
            return 200, content, headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        start, end = (int(first), int(last or len(content)) + 1) if first else (len(content) - int(last), len(content))
        if start >= len(content):
            return 416, "Past the end"
        span = f"bytes {start}-{min(end, len(content)) - 1}/{len(content)}"
        return 206, content[start:end], {**headers, "Content-Range": span}

    def delete(self, name):
        del self.server.objects[name], self.server.generations[name]
        return 204, b""

    def upload(self):
        if number := self.query.get("upload_id"):
            name, content = self.server.uploads[number]
            content += self.body
            if self.headers.get("Content-Range", "").endswith("*"):
                return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
            return self.write(name, bytes(content))
        if self.query["uploadType"] == "media":
            return self.write(self.query["name"], self.body)
        if self.query["uploadType"] == "multipart":
            form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode())
            _, metadata, content, _ = self.body.split(b"--" + form.get_boundary().encode())
            end = b"\r\n" if metadata.startswith(b"\r\n") else b"\n"
            name = json.loads(metadata.partition(2 * end)[2])["name"]
            return self.write(name, content.partition(2 * end)[2].removesuffix(end))
        number = str(next(self.server.numbers))
        self.server.uploads[number] = self.query.get("name") or json.loads(self.body)["name"], bytearray()
        return 200, {}, {"Location": f"http://{self.server.address}/upload/storage/v1/b/{NAME}/o?upload_id={number}"}

    def write(self, name, content):
        if failed_precondition := self.failed_precondition(name):
            return failed_precondition
        self.server.objects[name], self.server.generations[name] = content, next(self.server.numbers)
        return 200, self.server.metadata(name)
