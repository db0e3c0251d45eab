"""A second listener on the tests' Kafka, with SASL, TLS and ACLs. The plain one may do anything."""

from typing import NamedTuple

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization as pem

PASSWORD = "p@ss:w/rd?4-kafka"


class Cluster(NamedTuple):
    plain: str
    secured: str
    ca: str

    def url(self, user, password=PASSWORD, **options):
        query = "&".join(f"{name}={value}" for name, value in ({"ca": self.ca} | options).items())
        return f"sasl_ssl://{user}:{password}@{self.secured}?{query}"

    def admit(self, user, rights):
        """Each right is a kind of resource, its name or prefix*, and an operation."""
        client = admin.AdminClient({"bootstrap.servers": self.plain})
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        upsert = admin.UserScramCredentialUpsertion(user, scram, PASSWORD.encode())
        bindings = [
            admin.AclBinding(
                kind,
                name.rstrip("*"),
                "PREFIXED" if name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                operation,
                "ALLOW",
            )
            for kind, name, operation in rights
        ]
        for made in (client.alter_user_scram_credentials([upsert]), client.create_acls(bindings)):
            for future in made.values():
                future.result(30)


def listener(folder, plain_port, port):
    """The cluster, and the broker's properties."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = pem.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (folder / "broker.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    module = "org.apache.kafka.common.security.scram.ScramLoginModule"
    properties = {
        "listeners": f"SASL_SSL://127.0.0.1:{port}",
        "advertised.listeners": f"SASL_SSL://127.0.0.1:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,"
        "SASL_SSL:SASL_SSL",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": f"{module} required;",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": (folder / "broker.pem").as_posix(),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "log.retention.ms": "-1",  # the fixtures' records are old
        "super.users": "User:ANONYMOUS",
    }
    addresses = f"127.0.0.1:{plain_port}", f"127.0.0.1:{port}"
    return Cluster(*addresses, str(folder / "ca.pem")), properties
