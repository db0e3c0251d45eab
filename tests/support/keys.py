"""Made-up secrets of many shapes, each in the text around it."""

TEXTS = {
    "OPENAI {}": "sk-proj-" + "Zq1x" * 8,
    "clone with {}": "ghp_" + "Zq2x" * 9,
    "the id {}": "AKIA" + "ZQ3X" * 4,
    "slack {}": "xoxb-1234567890-" + "Zq4x" * 6,
    "session {}": "eyJhbGciOiJIUzI1NiJ9.eyJ" + "Zq5x" * 5 + "." + "Zq5x" * 5,
    "-H 'Authorization: Bearer {}'": "Zq6x" * 6,
    "postgres://app:{}@db/shop": "Zq7xZq7x!",
    "503 for url 'https://llm.example/v1/m:generate?key={}'": "Zq8x" * 7,
    "export DB_PASSWORD={}": "Zq9xZq9x",
    "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----": "Zq0x" * 16,
}
PLANTED = [text.format(secret) for text, secret in TEXTS.items()]
PARTS = [f"Zq{n}x" for n in range(10) if n != 3] + ["ZQ3X"]


def found_in(text):
    return [part for part in PARTS if part in text]
