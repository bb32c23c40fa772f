"""As much of Google Cloud Storage's JSON interface as Arrow calls, on the loopback address."""

import logging
import re
import threading
from itertools import count
from multiprocessing.managers import BaseManager

from flask import Flask, abort, request
from werkzeug.serving import make_server


class GoogleStore:
    """One bucket, "lake"."""

    def __init__(self):
        self._numbers = count(1)
        self.reset()

    def reset(self):
        self.objects, self._generations, self._uploads, self.prefix = {}, {}, {}, ""

    def limit_to(self, prefix):
        """Take away the rights to all other names, and to the bucket itself."""
        self.prefix = prefix

    def contents(self):
        return self.objects

    def put(self, name, content):
        self.objects[name], self._generations[name] = content, next(self._numbers)
        return self._metadata(name)

    def serve(self):
        logging.getLogger("werkzeug").disabled = True
        app, objects = Flask(__name__), "/storage/v1/b/<bucket>/o"
        app.get("/storage/v1/b/<bucket>")(self._bucket)
        app.get(objects)(self._list)
        app.get(f"{objects}/<path:name>")(self._get)
        app.delete(f"{objects}/<path:name>")(self._delete)
        app.post(f"{objects}/<path:name>/rewriteTo/b/<other>/o/<path:target>")(self._copy)
        app.post(f"/upload{objects}")(self._begin)
        app.put("/session/<int:number>")(self._append)
        server = make_server("127.0.0.1", 0, app, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.port}"

    def _allow(self, bucket, name):
        if bucket != "lake":
            abort(404)
        if not name.startswith(self.prefix):
            abort(403)

    def _content(self, bucket, name):
        self._allow(bucket, name)
        return self.objects[name] if name in self.objects else abort(404)

    def _metadata(self, name):
        generation = self._generations[name]
        return {
            "bucket": "lake",
            "name": name,
            "size": str(len(self.objects[name])),
            "generation": str(generation),
            "timeCreated": f"2024-01-01T00:00:00.{generation:06}Z",
        }

    def _bucket(self, bucket):
        self._allow(bucket, "")
        return {"name": bucket}

    def _list(self, bucket):
        """With a delimiter, a folder is among the items only if an object marks it."""
        self._allow(bucket, prefix := request.args.get("prefix", ""))
        items, folders = [], set()
        for name in sorted(each for each in [*self.objects] if each.startswith(prefix)):
            head, slash, rest = name.removeprefix(prefix).partition("/")
            if slash and request.args.get("delimiter"):
                folders.add(f"{prefix}{head}/")
                if rest or request.args.get("includeTrailingDelimiter") != "true":
                    continue
            items.append(self._metadata(name))
        return {"items": items, "prefixes": sorted(folders)}

    def _get(self, bucket, name):
        content = self._content(bucket, name)
        if request.args.get("alt") != "media":
            return self._metadata(name)
        if request.range is None:
            return content
        span = request.range.make_content_range(len(content)) or abort(416)
        return content[span.start : span.stop], 206, {"Content-Range": span.to_header()}

    def _delete(self, bucket, name):
        self._content(bucket, name)
        del self.objects[name]
        return "", 204

    def _copy(self, bucket, name, other, target):
        self._allow(other, target)
        return {"done": True, "resource": self.put(target, self._content(bucket, name))}

    def _begin(self, bucket):
        self._allow(bucket, name := request.args.get("name") or request.json["name"])
        self._uploads[number := next(self._numbers)] = name, bytearray()
        return "", 200, {"Location": f"{request.host_url}session/{number}"}

    def _append(self, number):
        name, content = self._uploads[number]
        content += request.get_data()
        if re.search(r"/\d+$", request.headers["Content-Range"]):
            return self.put(name, bytes(content))
        return "", 308, {"Range": f"bytes=0-{len(content) - 1}"}


class Apart(BaseManager):
    """Keeps the store in a process of its own, since Arrow holds the GIL during some requests."""


Apart.register("GoogleStore", GoogleStore)
