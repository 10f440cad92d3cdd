"""A real control plane on loopback: etcd, the API server, and the controllers that make pods. It has no node."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import ExitStack

import httpx

from tests.support.servers import Server, find_program, free_port


class _Etcd(Server):
    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def command(self):
        peer = f"http://{self.host}:{free_port()}"
        options = {"listen-client-urls": self.url, "advertise-client-urls": self.url, "listen-peer-urls": peer}
        options |= {"initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
        return [find_program("etcd"), *_flags(options)]

    def answers(self):
        return True  # the API server waits for it


class _ApiServer(Server):
    def __init__(self, etcd):
        super().__init__()
        self.etcd, self.token = etcd, secrets.token_hex()
        self.url = f"https://{self.host}:{self.port}"

    def prepare(self):
        make = [find_program("openssl"), "req", "-x509", "-nodes", "-keyout", "key.pem", "-out", "certificate.pem"]
        make += ["-newkey", "rsa:2048", "-subj", "/CN=test", "-addext", f"subjectAltName=IP:{self.host}"]
        subprocess.run(make, cwd=self.folder, check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig, certificate = self.folder / "kubeconfig", str(self.folder / "certificate.pem")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": certificate}}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.write_text(
            json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test"} | config)
        )
        trusting, headers = ssl.create_default_context(cafile=certificate), {"Authorization": f"Bearer {self.token}"}
        self.client = httpx.Client(base_url=self.url, verify=trusting, headers=headers, timeout=60, trust_env=False)

    def command(self):
        options = {"etcd-servers": self.etcd.url, "bind-address": self.host, "secure-port": self.port}
        options |= {"advertise-address": self.host, "endpoint-reconciler-type": "none"}
        options |= {"tls-cert-file": "certificate.pem", "tls-private-key-file": "key.pem"}
        options |= {"token-auth-file": "tokens.csv", "authorization-mode": "RBAC", "service-account-issuer": self.url}
        options |= {"service-account-key-file": "key.pem", "service-account-signing-key-file": "key.pem"}
        return [find_program("kube-apiserver"), *_flags(options)]

    def answers(self):
        try:
            return self.client.get("/readyz").is_success
        except httpx.TransportError:
            return False


class _Controllers(Server):
    def __init__(self, kubeconfig):
        super().__init__()
        self.kubeconfig = kubeconfig

    def command(self):
        names = "deployment,replicaset,job,serviceaccount,disruption"
        options = {"kubeconfig": self.kubeconfig, "controllers": names, "leader-elect": "false", "secure-port": 0}
        return [find_program("kube-controller-manager"), *_flags(options)]

    def answers(self):
        return True  # what they make is waited for


def _flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


class Cluster(ExitStack):
    def __enter__(self):
        with ExitStack() as started:
            server = started.enter_context(_ApiServer(started.enter_context(_Etcd())))
            self.client = server.client
            started.callback(self.client.close)
            started.enter_context(_Controllers(server.kubeconfig))
            self.push(started.pop_all())
        # Nothing of the developer's own, so that no other cluster can be reached.
        self.variables = {"KUBECONFIG": server.kubeconfig, "HOME": server.folder, "PATH": os.environ["PATH"]}
        return self

    def run(self, program, *arguments, variables=None, **options):
        command, environment = [find_program(program), *arguments], self.variables | (variables or {})
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    def list(self, namespace, kind, group="api/v1"):
        return self.client.get(f"/{group}/namespaces/{namespace}/{kind}").raise_for_status().json()["items"]
