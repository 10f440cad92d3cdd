"""What a kubelet does, for one namespace and with processes in place of containers.

It takes each pod from the API server, runs its command with its variables, probes it and reports back. Volumes become
folders, and ports and Services become free ports of loopback. A pod that asks for a GPU stays pending.
"""

import base64
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.deployment.support.stack import kill_family
from tests.kubernetes.support.chart import selects
from tests.support.servers import NO_COMPILER, find_program, free_port, wait_until

ADDRESS = "127.0.0.1"


class _NotYet(Exception):
    """Helm is still making what a pod needs."""


class Pod:
    def __init__(self, manifest, node):
        self.name, self.labels = manifest["metadata"]["name"], manifest["metadata"]["labels"]
        [self.container] = manifest["spec"]["containers"]
        self.folder, self.node = node.folder / self.name, node
        self.ready = self.stopping = self.gone = False
        self.mounts = {mount["mountPath"]: self.folder / mount["name"] for mount in self.container["volumeMounts"]}
        for folder in self.mounts.values():
            folder.mkdir(parents=True, exist_ok=True)
        self.variables = self._variables()
        swaps = {"0.0.0.0": ADDRESS}
        swaps |= {str(port["containerPort"]): str(node.port(port)) for port in self.container.get("ports", [])}
        command = [swaps.get(word, word) for word in self.container["command"]]
        with (self.folder / "log").open("w") as log:
            self.process = self._start(command, stdout=log, stderr=log)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def passes(self, kind):
        probe = self.container[f"{kind}Probe"]
        if "exec" in probe:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            return self._start(probe["exec"]["command"], **quiet).wait() == 0
        url = f"http://{ADDRESS}:{self.node.named_port(self.container, probe['httpGet']['port'])}"
        try:
            return self.node.http.get(url + probe["httpGet"]["path"]).is_success
        except httpx.TransportError:
            return False

    def _start(self, command, **streams):
        home = self.mounts["/home/prefloop"]
        return subprocess.Popen(command, env=self.variables, cwd=home, stdin=subprocess.DEVNULL, **streams)

    def _variables(self):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = {"PATH": path, "HOME": self.mounts["/home/prefloop"], "TMPDIR": self.mounts["/tmp"], **NO_COMPILER}
        for entry in self.container["env"]:
            match entry.get("valueFrom"):
                case None:
                    variables[entry["name"]] = self._translate(entry["value"])
                case {"fieldRef": {"fieldPath": "status.podIP"}}:
                    variables[entry["name"]] = ADDRESS
                case source:
                    reference = source["secretKeyRef"]
                    secret = self.node.secret(reference["name"])
                    if reference["key"] in secret or not reference.get("optional"):
                        variables[entry["name"]] = secret[reference["key"]]
        return variables

    def _translate(self, value):
        if not value.startswith("/var/"):
            return self.node.resolve(value)
        [target] = [target for target in self.mounts if Path(value).is_relative_to(target)]  # all else is read-only
        return str(self.mounts[target] / Path(value).relative_to(target))


class Node(ExitStack):
    def __init__(self, cluster, namespace, folder):
        super().__init__()
        self.cluster, self.namespace, self.folder = cluster, namespace, folder
        self.pods, self._ports = {}, {}
        self.http = self.enter_context(httpx.Client(trust_env=False, timeout=60))

    def helm(self, *arguments):
        """Pods run meanwhile, since Helm waits for them."""
        command = [find_program("helm"), *arguments, f"--namespace={self.namespace}"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=self.cluster.variables, **output) as helm:
            try:
                self.run_until(lambda: helm.poll() is not None, "Helm")
            finally:
                helm.kill()
            return subprocess.CompletedProcess(command, helm.returncode, helm.stdout.read())

    def run_until(self, condition, what):
        def met():
            for manifest in self.cluster.list(self.namespace, "pods"):
                if "nvidia.com/gpu" not in manifest["spec"]["containers"][0]["resources"]["limits"]:
                    with suppress(_NotYet):
                        self._tend(manifest)
            return condition()

        return wait_until(met, what=what)

    def newest(self, component):
        return [pod for pod in self.pods.values() if pod.labels["app.kubernetes.io/component"] == component][-1]

    def secret(self, name):
        data = self._call("GET", f"secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def port(self, port):
        """One for each number, so a server cannot have a second pod."""
        number = port["containerPort"]
        return self._ports.get(number) or self._ports.setdefault(number, free_port())

    def named_port(self, container, name):
        return self.port(next(port for port in container["ports"] if port["name"] == name))

    def resolve(self, url):
        """Follow a Service's name and port to the pods that it selects."""
        if not (match := re.fullmatch(rf"http://([a-z-]+)(?:\.{self.namespace}\.svc)?:(\d+)(/.*)?", url)):
            return url
        service = self._call("GET", f"services/{match[1]}")["spec"]
        [target] = [port["targetPort"] for port in service["ports"] if port["port"] == int(match[2])]
        templates = [
            each["spec"]["template"] for each in self.cluster.list(self.namespace, "deployments", "apis/apps/v1")
        ]
        selected = [each["spec"] for each in templates if selects(service["selector"], each["metadata"]["labels"])]
        if not selected:
            raise _NotYet(f"{url} selects no pod.")
        [pod] = selected
        return f"http://{ADDRESS}:{self.named_port(pod['containers'][0], target)}{match[3] or ''}"

    def _tend(self, manifest):
        name = manifest["metadata"]["name"]
        if name not in self.pods:
            self.pods[name] = Pod(manifest, self)
            self.callback(kill_family, self.pods[name].process)
            self._call("POST", f"pods/{name}/binding", json={"metadata": {"name": name}, "target": {"name": "node"}})
        pod = self.pods[name]
        if pod.gone:
            return
        if pod.process.poll() is not None:
            assert pod.stopping or manifest["spec"]["restartPolicy"] == "Never", pod.log
            pod.gone = True
            self._report(name, phase="Failed" if pod.process.returncode else "Succeeded")
            if pod.stopping:
                self._call("DELETE", f"pods/{name}", params={"gracePeriodSeconds": 0})
        elif "deletionTimestamp" in manifest["metadata"]:
            if not pod.stopping:
                pod.stopping = True
                pod.process.terminate()
        elif "readinessProbe" in pod.container and not pod.ready and pod.log and pod.passes("readiness"):
            pod.ready = True
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            self._report(
                name, phase="Running", conditions=[{"type": "Ready", "status": "True", "lastTransitionTime": now}]
            )

    def _report(self, name, **status):
        headers = {"Content-Type": "application/merge-patch+json"}
        self._call("PATCH", f"pods/{name}/status", json={"status": status}, headers=headers)

    def _call(self, method, path, **options):
        response = self.cluster.client.request(method, f"/api/v1/namespaces/{self.namespace}/{path}", **options)
        assert response.is_success, response.text
        return response.json()
