import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { provideServer } from "../../scripts/toolchains.js";
import { freePorts, isListening, libraryFoldersOf, ServerHome } from "./servers.js";

export const TOKEN = "t0ken-of-the-team";
export const LOGIN = { user: "ci", password: "pass/wörd@1" };

export interface Request {
  method: string;
  path: string;
  status: number;
}

/** A real nginx with WebDAV. All may use /open, /bearer and /basic want credentials, and /readonly takes no PUT. */
export class Nginx extends ServerHome {
  readonly certificate = this.path("certificate.pem");
  http = "";
  https = "";

  async start(): Promise<this> {
    const prefix = provideServer("nginx");
    const env = { PATH: process.env.PATH, LD_LIBRARY_PATH: libraryFoldersOf(prefix).join(":") };
    const [port = 0, securePort = 0] = await freePorts(2);
    [this.http, this.https] = [`http://127.0.0.1:${port}`, `https://127.0.0.1:${securePort}`];
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem";
    const subject = "-subj /CN=offlink-test -config /dev/null -addext subjectAltName=IP:127.0.0.1";
    execFileSync(join(prefix, "bin/openssl"), `${request} ${subject}`.split(" "), {
      cwd: this.folder,
      env,
      stdio: "pipe",
    });
    fs.writeFileSync(this.path("users"), `${LOGIN.user}:{PLAIN}${LOGIN.password}\n`);
    fs.writeFileSync(
      this.path("nginx.conf"),
      `daemon off; master_process off; pid nginx.pid; events {}
      http {
        ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path temp;`).join(" ")}
        log_format requests '$request_method $uri $status';
        access_log access.log requests;
        log_not_found off;
        server {
          listen 127.0.0.1:${port};
          listen 127.0.0.1:${securePort} ssl;
          ssl_certificate certificate.pem; ssl_certificate_key key.pem;
          root store;
          dav_methods PUT; create_full_put_path on; client_max_body_size 0;
          location /bearer/ { if ($http_authorization != "Bearer ${TOKEN}") { return 401; } }
          location /basic/ { auth_basic offlink; auth_basic_user_file users; }
          location /readonly/ { limit_except GET { deny all; } }
        }
      }`,
    );
    await this.launch([join(prefix, "sbin/nginx"), "-p", this.folder, "-c", "nginx.conf"], env, () =>
      isListening(port),
    );
    return this;
  }

  /** Those since the last call. */
  takeRequests(): Request[] {
    const lines = fs.readFileSync(this.path("access.log"), "utf8").split("\n").filter(Boolean);
    fs.truncateSync(this.path("access.log"));
    return lines
      .map((line) => line.split(" "))
      .map(([method = "", path = "", status]) => ({ method, path, status: Number(status) }));
  }

  /** The paths of the stored files. */
  entries(): string[] {
    const names = fs.readdirSync(this.folder, { recursive: true }) as string[];
    return names.filter((name) => /^store\/.*[0-9a-f]{62}$/.test(name)).map((name) => this.path(name));
  }
}
