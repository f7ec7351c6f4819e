from things.models import Thing

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task

order = []


@task
def add(a, b=0):
    order.append(a)
    return a + b


@task(takes_context=True, queue_name="mail")
async def look(context):
    return [context.attempt, context.task_result.id, await Thing.objects.acount()]


@task
def fail():
    raise KeyError("no such key")


@task
def leave():
    raise SystemExit(3)
