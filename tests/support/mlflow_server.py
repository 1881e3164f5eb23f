"""A stand-in for an MLflow server on 127.0.0.1, which fails the requests that it is told to fail."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class StandInServer(HTTPServer):
    """`failures` maps the last part of a path to its next statuses. None drops the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.uri = f"http://127.0.0.1:{self.server_port}"
        self.failures, self.statuses = {}, {}
        self.requests, self.metrics, self.tags = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, name, body):
        match name:
            case "get-by-name":
                return {"experiment": {"experiment_id": "1", "lifecycle_stage": "active"}}
            case "create":
                run_id = f"{len(self.statuses):032x}"
                self.statuses[run_id] = "RUNNING"
                return {"run": {"info": {"run_id": run_id}}}
            case "get":
                return {"run": {"info": {"run_id": "0", "experiment_id": "1"}}}
            case "log-batch":
                self.metrics += [metric["value"] for metric in json.loads(body).get("metrics", [])]
            case "set-tag":
                self.tags.append(json.loads(body)["value"])
            case "update":
                update = json.loads(body)
                self.statuses[update["run_id"]] = update["status"]
                return {"run_info": {"run_id": update["run_id"]}}
        return {}


def _error(status):
    return {
        "error_code": "PERMISSION_DENIED" if status == 403 else "INTERNAL_ERROR",
        "message": f"status {status}",
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = self.path.partition("?")[0].rpartition("/")[2]
        self.server.requests.append(name)
        status = failures.pop(0) if (failures := self.server.failures.get(name)) else 200
        if status is None:
            return
        answer = self.server.answer(name, body) if status == 200 else _error(status)
        text = "3.18.0" if name == "version" else json.dumps(answer)
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass
