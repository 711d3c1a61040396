/* Stands in for the two busybox commands of examples/site: `httpd -f -p PORT -h FOLDER` and `wget -qO- URL`. */
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char text[4096];

static int serve(const char *port, const char *folder) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (chdir(folder) || bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) return 1;
    for (;;) {
        int caller = accept(listener, NULL, NULL), page = open("index.html", O_RDONLY);
        ssize_t length = read(caller, text, sizeof text) > 0 ? read(page, text, sizeof text) : -1;
        dprintf(caller, "HTTP/1.0 %s\r\n\r\n%.*s", length > 0 ? "200 OK" : "404 Not Found", length > 0 ? (int)length : 0, text);
        close(page);
        close(caller);
    }
}

static int fetch(const char *url) {
    char host[256], port[6];
    struct addrinfo wanted = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *found;
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (sscanf(url, "http://%255[^:]:%5[0-9]", host, port) != 2 || getaddrinfo(host, port, &wanted, &found)) return 1;
    if (connect(server, found->ai_addr, found->ai_addrlen) || dprintf(server, "GET / HTTP/1.0\r\n\r\n") < 0) return 1;
    const char *head = "HTTP/1.0 200 OK\r\n\r\n";
    if (recv(server, text, sizeof text - 1, MSG_WAITALL) < 0 || strncmp(text, head, strlen(head))) return 1;
    return fputs(text + strlen(head), stdout) < 0;
}

int main(int count, char **words) {
    return count == 6 ? serve(words[3], words[5]) : count == 3 ? fetch(words[2]) : 2;
}
