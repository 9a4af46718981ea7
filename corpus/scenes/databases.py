"""MySQL, PostgreSQL and Redis."""

from glob import glob

from lab import Lab, scene


def queries(lab: Lab) -> list[str]:
    table = "t" + lab.word()
    options = [
        "SELECT 1",
        "SELECT version()",
        f"SELECT * FROM information_schema.tables LIMIT {lab.size(1, 60)}",
        f"CREATE TEMPORARY TABLE {table} (id INT, name TEXT)",
        f"INSERT INTO notes VALUES ({lab.size(1, 99999)}, '{lab.words(1, 30)}')",
        f"SELECT id, name FROM notes WHERE id > {lab.size(1, 999)}",
        f"UPDATE notes SET name = '{lab.words(1, 4)}' WHERE id = 1",
        "BEGIN",
        "COMMIT",
    ]
    return lab.some(options, 0, 7)


def ask(lab: Lab, link, placeholder: str = "%s") -> None:
    cursor = link.cursor()
    for query in queries(lab):
        cursor.execute(*((f"SELECT name FROM notes WHERE id = {placeholder}", (1,)) if lab.chance(0.25) else (query,)))
        if cursor.description:
            cursor.fetchall()
    link.close()


@scene(7)
def mariadb(lab: Lab) -> None:
    lab.certificates()
    database, tls = "d" + lab.word(), lab.chance(0.6)
    setup = lab.write(
        "setup.sql",
        f"""
        CREATE DATABASE {database};\nCREATE TABLE {database}.notes (id INT, name TEXT);
        CREATE USER {lab.user} IDENTIFIED BY '{lab.password}';\nGRANT ALL ON *.* TO {lab.user};""",
    )
    lab.sh("mariadb-install-db --no-defaults --datadir=/mnt/db --skip-test-db --innodb-log-file-size=4M")
    version = lab.maybe(f"--version={lab.choice(['5.7.42', '5.7.42-log', '5.6.51-0ubuntu0.14.04.1', '5.5.62'])}", 0.6)
    options = (
        f"{version} --skip-name-resolve --init-file={setup} {'--ssl-cert=/mnt/cert.pem --ssl-key=/mnt/key.pem' * tls}"
    )
    lab.serve(
        f"mariadbd --no-defaults --user=root --datadir=/mnt/db --socket=/mnt/socket {options} {lab.maybe('--tls-version=TLSv1.2')}",
        {3306: "mysql"},
    )

    def login() -> dict:
        return {"host": lab.host, "user": lab.user, "password": lab.secret(), "database": database}

    def shell() -> None:
        options = f"{lab.choice(['--ssl', '--skip-ssl', '--skip-ssl'])} {lab.maybe('--compress', 0.1)} {lab.maybe('--default-auth=caching_sha2_password', 0.3)}"
        command = f"mariadb -f -h {lab.host} -u {lab.user} -p{lab.secret()} {options} {lab.maybe(database, 0.7)}"
        lab.run(
            f"script -qc '{command}' /dev/null" if lab.chance() else command,
            [f"{query};\n" for query in [*queries(lab), "exit"]],
            2,
        )

    def pymysql() -> None:
        import pymysql

        ask(lab, pymysql.connect(**login(), ssl_disabled=lab.chance(0.8), autocommit=lab.chance()))

    def connector() -> None:
        import mysql.connector

        ask(
            lab,
            mysql.connector.connect(
                **login(), use_pure=True, ssl_disabled=lab.chance(0.7), collation="utf8mb4_general_ci"
            ),
        )

    def tools() -> str:
        return (
            lab.choice(["mariadb-admin status", "mariadb-admin ping", f"mariadb-dump {database}", "mariadb-show"])
            + f" -h {lab.host} -u {lab.user} -p{lab.password}"
        )

    lab.play(20, shell, pymysql, connector, shell, tools)


@scene(8)
def postgresql(lab: Lab) -> None:
    lab.certificates()
    binaries, database = max(glob("/usr/lib/postgresql/*/bin")), "d" + lab.word()  # noqa: PTH207
    method, tls = (
        lab.choice(["scram-sha-256", "scram-sha-256", "md5", "md5", "trust", "password"]),
        lab.choice(["on", "off", "off"]),
    )
    lab.sh(
        f"install -d -o postgres db; install -o postgres -m 600 both.pem pg.pem; runuser -u postgres -- {binaries}/initdb -N -D db"
    )
    lab.write("db/pg_hba.conf", f"local all all trust\nhost all all 0.0.0.0/0 {method}")
    options = f"-k /mnt/db -h '*' -c fsync=off -c ssl={tls} -c ssl_cert_file=/mnt/pg.pem -c ssl_key_file=/mnt/pg.pem"
    lab.serve(
        f"runuser -u postgres -- {binaries}/postgres -D db {options} -c password_encryption={'md5' if method == 'md5' else 'scram-sha-256'}",
        {5432: "pgsql"},
    )
    admin = "psql -h /mnt/db -U postgres"
    lab.sh(
        f"sleep 1; {admin} -c \"CREATE USER {lab.user} SUPERUSER PASSWORD '{lab.password}'\" -c 'CREATE DATABASE {database}'"
    )
    lab.sh(f"{admin} {database} -c 'CREATE TABLE notes (id INT, name TEXT)'")

    def login() -> dict:
        return {"host": lab.host, "user": lab.user, "password": lab.secret(), "database": database}

    def psql() -> None:
        command = f"PGSSLMODE={lab.choice(['prefer', 'prefer', 'disable'])} PGPASSWORD={lab.secret()} psql -h {lab.host} -U {lab.user} {database}"
        lab.run(command, [f"{query};\n" for query in queries(lab)], pause=0.02)

    def psycopg() -> None:
        import psycopg2

        ask(
            lab,
            psycopg2.connect(
                **login(), sslmode=lab.choice(["prefer", "disable"]), application_name=lab.maybe(lab.words(1, 3))
            ),
        )

    def pg8000() -> None:
        import pg8000

        ask(lab, pg8000.connect(**login(), ssl_context=lab.choice([None, False])))

    async def asyncpg() -> None:
        import asyncpg

        link = await asyncpg.connect(**login(), ssl=lab.choice(["prefer", "disable"]))
        for query in queries(lab):
            await link.fetch(query)
        await link.close()

    lab.play(20, psql, psycopg, pg8000, psql, asyncpg)


@scene(6)
def redis(lab: Lab) -> None:
    password = lab.maybe(lab.password, 0.4)
    lab.serve(f"redis-server --protected-mode no --save '' --requirepass '{password}'", {6379: "redis"})

    def commands() -> list[str]:
        key = lab.word(1, 8)
        options = [
            f"SET {key} {lab.word(1, 40)}",
            f"SET {key} {lab.word()}",
            f"GET {key}",
            f"GET {key}",
            "PING",
            "INFO",
            "INCR hits",
        ]
        options += [
            f"HSET h {key} 1",
            "HGETALL h",
            f"LPUSH l {key}",
            "LRANGE l 0 -1",
            f"EXPIRE {key} 60",
            "KEYS *",
            f"DEL {key}",
        ]
        return lab.some([*options, f"PUBLISH {key} {lab.word()}", "SELECT 1", "CLIENT LIST"], 1, lab.choice([1, 4, 12]))

    def shell() -> None:
        command = f"redis-cli -h {lab.host} {password and '-a ' + lab.secret()} {lab.maybe('-3', 0.2)}"
        if lab.chance():
            lab.run(f"set -f; {command} {commands()[0]}")
        else:
            lab.run(command, [line + "\n" for line in commands()], pause=0.02)

    def python() -> None:
        import redis

        with redis.Redis(lab.host, password=password or None, protocol=lab.choice([2, 2, 3])) as link:
            target = link.pipeline(lab.chance()) if lab.chance(0.3) else link
            for line in commands():
                target.execute_command(*line.split())
            if target is not link:
                target.execute()

    def benchmark() -> str:
        return f"redis-benchmark -h {lab.host} {password and '-a ' + password} -c 1 -n 20 -d {lab.size(3, 900)} -t {lab.choice(['set', 'get', 'ping_inline', 'lpush'])}"

    lab.play(24, shell, python, shell, shell, python, benchmark)
